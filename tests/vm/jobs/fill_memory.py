"""Take memory until the kernel steps in."""

blocks = []
while True:
    blocks.append(b"x" * (32 << 20))
