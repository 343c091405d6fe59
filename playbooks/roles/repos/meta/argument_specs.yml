---
argument_specs:
  main:
    short_description: Clone repositories into the home. One with uncommitted edits is left alone, and fails.
    options:
      repos_wanted:
        type: list
        elements: dict
        description: Each has a C(url), a C(commit), a folder's C(name), and a C(refspec) if no branch or tag has it.
