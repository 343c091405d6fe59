---
argument_specs:
  main:
    short_description: Give jobs, shells and SSH commands the environment, the variables and the worker's place.
    options:
      variables_values:
        type: dict
        description: Names and their values, taken literally.
      variables_worker:
        type: int
        description: This worker's index.
      variables_slice:
        type: int
        description: The index of its slice in a multislice group.
      variables_addresses:
        type: list
        elements: str
        description: Every worker's internal address, in order.
