# A playbook for ansible.sh. Give it each stack's commands, in your inventory or with `-e @FILE`:
#
#   perfgate_stacks:
#     r580:
#       install:
#         - apt-get install --yes --allow-downgrades nvidia-open=580.65.06-1
#       reboot: true
- name: Load the stack that perfgate asks for
  hosts: all
  gather_facts: false
  tasks:
    - name: Refuse a stack that has no commands
      ansible.builtin.assert:
        that: perfgate_stack in (perfgate_stacks | default({}))
        fail_msg: perfgate_stacks has no {{ perfgate_stack }}
        quiet: true
    - name: Install it
      ansible.builtin.shell: "set -e\n{{ perfgate_stacks[perfgate_stack].install | join('\n') }}"
    - name: Reboot
      ansible.builtin.reboot:
      when: perfgate_stacks[perfgate_stack].reboot | default(false)
