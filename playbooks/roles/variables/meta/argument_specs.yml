---
argument_specs:
  main:
    short_description: Give jobs, shells and SSH commands the environment, the variables and the worker's place.
    options:
      variables_values:
        type: dict
        description: Names and their values, taken literally.
      variables_launch:
        type: dict
        description: What this worker's framework needs in order to find the slice. C(variables_values) overrides it.
      variables_pod:
        type: str
        description: A group whose hosts, in order, are one pod, each with an C(internal_ip). If empty, each is alone.
      variables_worker:
        type: int
        description: This worker's index. By default, its place in C(variables_pod).
      variables_slice:
        type: int
        description: The index of its slice in a multislice group.
      variables_addresses:
        type: list
        elements: str
        description: Every worker's internal address, in order. By default, those of C(variables_pod).
