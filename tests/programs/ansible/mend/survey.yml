- hosts: fleet
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: List what is wrong
      ansible.builtin.shell: |
        used=$(df --output=pcent /var/log | tr -dc 0-9)
        [ "$used" -le {{ limit }} ] || echo "{{ inventory_hostname }}: /var/log is $used% full"
        service nginx status >/dev/null || echo "{{ inventory_hostname }}: nginx is down"
      register: wrong
      changed_when: false

    - name: Save it
      ansible.builtin.copy:
        content: "{{ {'faults': groups.fleet | map('extract', hostvars, ['wrong', 'stdout_lines']) | flatten} | to_json }}"
        dest: "{{ playbook_dir }}/faults.json"
      delegate_to: localhost
      run_once: true
