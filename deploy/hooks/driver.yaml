# A playbook for ansible.sh. Give it each stack's commands, in your inventory or with `-e @FILE`:
#
#   perfgate_stacks:
#     r580:
#       install:
#         - apt-get install --yes --allow-downgrades nvidia-open=580.65.06-1
#         # A node with NVSwitches needs the fabric manager of the very same version.
#         - apt-get install --yes --allow-downgrades nvidia-fabricmanager=580.65.06-1
#       reboot: true    # On a node of Slurm, write `slurm`.
#       services: [nvidia-fabricmanager]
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
      when: perfgate_stacks[perfgate_stack].reboot | default(false) not in [false, "slurm"]
    - name: Reboot through Slurm
      when: perfgate_stacks[perfgate_stack].reboot | default(false) == "slurm"
      block:
        - name: Wait until Slurm has the node back
          ansible.builtin.command:
            argv: ["{{ playbook_dir }}/slurm.sh", reboot]
          environment: {PERFGATE_NODE: "{{ inventory_hostname }}"}
          delegate_to: localhost
          become: false
        - name: Connect again
          ansible.builtin.wait_for_connection:
    - name: Start its services
      ansible.builtin.service: {name: "{{ item }}", enabled: true, state: restarted}
      loop: "{{ perfgate_stacks[perfgate_stack].services | default([]) }}"
