all:
  vars: { ansible_connection: local, tier: all, strict: no, country: "no" }
  hosts:
    stray:
  children:
    blue:
      vars: { tier: blue, ansible_group_priority: 5, ports: [80, 443] }
      hosts:
        edge[08:09]: { owner: { team: web, paged: yes } }
    green:
      vars: { tier: green, shade: green }
      hosts:
        edge08:
        store1: { tier: own }
    amber:
      vars: { shade: amber }
      hosts: edge08
      children:
        edge:
          vars: { zone: edge }
          hosts:
            edge09:
