all:
  vars: { ansible_connection: local }
mail:
  hosts:
    mx1: { d: first file }
    mx2:
