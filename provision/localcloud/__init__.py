"""The local cloud: a stand-in for Cloud TPU that speaks Google's REST protocol and real SSH.

It imports nothing from the rest of the package, so that it cannot share a mistake with its client.
"""
