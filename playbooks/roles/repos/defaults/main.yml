---
repos_wanted: []
