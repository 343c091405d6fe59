---
- name: Ask for admin rights
  tpuvm.workers.admin_facts:
    needed_for: "{{ 'mounts' if mounts_wanted else '' }}"
  register: mounts_admin

- name: Mount buckets
  become: true
  tpuvm.workers.bucket_mounts:
    wanted: "{{ mounts_wanted }}"
    cache_mb: "{{ mounts_cache_mb }}"
    endpoint: "{{ mounts_endpoint }}"
    gcsfuse_url: "{{ mounts_gcsfuse_url }}"
    gcsfuse_sha256: "{{ mounts_gcsfuse_sha256 }}"
  when: mounts_admin.granted
