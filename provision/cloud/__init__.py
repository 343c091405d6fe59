"""Google's APIs, with their types and errors turned into ours."""
