"""`doctor` by a name: look at the project and the workers, have `doctor/` judge them, and mend."""
