---
python: "3.11"
glibc: "2.31"
