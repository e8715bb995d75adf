# Checks one node's cards, once. Set the node, the image and both counts, and then:
#
#   kubectl apply -f validation-job.yaml
#   kubectl -n perfgate get job perfgate-validate      # Complete, or Failed
#   kubectl -n perfgate logs job/perfgate-validate
#
# It runs on a cordoned node too, and needs all of its cards to be free. If the node offers fewer,
# the pod fails before it starts: `kubectl describe` says so. Delete the Job to run it again.
apiVersion: batch/v1
kind: Job
metadata: {name: perfgate-validate, namespace: perfgate}
spec:
  backoffLimit: 0   # a retry would probe until it is lucky
  activeDeadlineSeconds: 600   # with the pull of the image
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      nodeName: gpu07
      restartPolicy: Never
      automountServiceAccountToken: false
      tolerations: [{operator: Exists}]
      # runtimeClassName: nvidia   # unless that is the node's default runtime
      containers:
        - name: probe
          image: registry.example.com/perfgate:0.1.0   # from Dockerfile
          command: [perfgate, doctor, --probe, --cards, "8"]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {nvidia.com/gpu: 8}
