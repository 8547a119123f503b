# An elastic job on spot nodes, with its coordinator on a node that stays.
#
#   kubectl create secret generic ringfold --from-literal=secret="$(openssl rand -hex 32)"
#   kubectl apply -f kubernetes.yaml
#   kubectl exec deploy/ringfold-coordinator -- ringfold resize 4
#
# Replace the image, which must hold `ringfold` and ./train, and the label and the taint by which
# your cluster marks spot nodes. Delete the job when it is done: a pod that finds a node only then
# would start the training afresh.
apiVersion: v1
kind: Service
metadata:
  name: ringfold-coordinator
spec:
  selector:
    app: ringfold-coordinator
  ports:
    - {name: store, port: 7000}
    - {name: http, port: 7001}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ringfold-coordinator
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: ringfold-coordinator
  template:
    metadata:
      labels:
        app: ringfold-coordinator
    spec:
      containers:
        - name: coordinator
          image: my-trainer
          command: [ringfold, coordinator, "0.0.0.0:7000", --http, "0.0.0.0:7001"]
          env:
            - {name: RINGFOLD_COORDINATOR, value: "127.0.0.1:7000"} # for `kubectl exec`
            - name: RINGFOLD_SECRET
              valueFrom:
                secretKeyRef: {name: ringfold, key: secret}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  # Four hosts of two workers each. A pod that is evicted or lost comes back under its hostname.
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A pod that has left on notice exits with 0. This has it replaced all the same.
  podReplacementPolicy: TerminatingOrFailed
  backoffLimit: 100
  template:
    spec:
      restartPolicy: Never
      # Longer than --grace, and no longer than the notice that your cloud gives.
      terminationGracePeriodSeconds: 30
      nodeSelector:
        capacity: spot
      tolerations:
        - {key: capacity, value: spot, effect: NoSchedule}
      containers:
        - name: trainer
          image: my-trainer
          command: [ringfold, run, -n, "2", --min, "2", --max, "8", --max-restarts, "10", --grace, 20s, --, ./train]
          env:
            - {name: RINGFOLD_COORDINATOR, value: "ringfold-coordinator:7000"}
            - name: RINGFOLD_SECRET
              valueFrom:
                secretKeyRef: {name: ringfold, key: secret}
