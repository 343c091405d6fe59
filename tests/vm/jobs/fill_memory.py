"""Take memory until the kernel steps in."""

print("loading")
blocks = []
while True:
    blocks.append(b"x" * (32 << 20))
