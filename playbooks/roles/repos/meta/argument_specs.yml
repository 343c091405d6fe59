---
argument_specs:
  main:
    short_description: Clone repositories into the home. One with uncommitted edits is left alone, and fails.
    options:
      repos_wanted:
        type: list
        elements: dict
        description: >-
          Each has a C(url), a C(commit) and a folder's C(name). It may have a C(branch) to be on, and a C(refspec)
          if no branch or tag has the commit.
