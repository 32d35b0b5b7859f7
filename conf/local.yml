# What `make run` serves with. Do not put a proxy on this host in front of it: its clients would be admins.

state_dir: ..

admin:
  allow_networks:
    - {network: 127.0.0.1, role: admin}
