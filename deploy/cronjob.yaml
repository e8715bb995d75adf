# A daily watch that starts one Job on each node. The volume holds matrix.yaml and baselines/,
# and gets textfile/perfgate.prom, for a node_exporter that mounts it too.
apiVersion: v1
kind: ServiceAccount
metadata: {name: perfgate, namespace: perfgate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: perfgate, namespace: perfgate}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [secrets, services], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods, pods/log], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: perfgate, namespace: perfgate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: perfgate}
subjects: [{kind: ServiceAccount, name: perfgate, namespace: perfgate}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: perfgate}
rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: perfgate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: perfgate}
subjects: [{kind: ServiceAccount, name: perfgate, namespace: perfgate}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: perfgate-watch, namespace: perfgate}
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0   # a retry would measure until it is lucky
      activeDeadlineSeconds: 21600
      template:
        spec:
          serviceAccountName: perfgate
          restartPolicy: Never
          containers:
            - name: watch
              image: registry.example.com/perfgate:0.1.0   # from Dockerfile, with kubectl added
              workingDir: /data
              command: [perfgate, canary, watch, --prometheus, textfile/perfgate.prom]
              volumeMounts: [{name: data, mountPath: /data}]
          volumes: [{name: data, persistentVolumeClaim: {claimName: perfgate}}]
