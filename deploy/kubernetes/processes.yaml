# pod.yaml has what these have in common.

# This one starts the job, joins it again or resumes it. Once it has started, it is a worker like the others.
apiVersion: batch/v1
kind: Job
metadata:
  name: gradmesh-train
spec:
  completions: 1
  parallelism: 1
  template:
    spec:
      containers:
        - name: gradmesh
          args:
            - train
            - /etc/gradmesh/job.yaml
            - --out=$(OUT)
            - --resume
            - --checkpoint-every=10m
            - --cluster=$(CLUSTER)
            - --listen=[$(POD_IP)]:3000
            - --health=[$(POD_IP)]:8080
            - --threads=4
          resources:
            requests: {cpu: 4, memory: 4Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gradmesh-workers
spec:
  completions: 3
  parallelism: 3
  template:
    spec:
      containers:
        - name: gradmesh
          args:
            - worker
            - --cluster=$(CLUSTER)
            - --listen=[$(POD_IP)]:3000
            - --health=[$(POD_IP)]:8080
            - --threads=4
          resources:
            requests: {cpu: 4, memory: 4Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gradmesh-servers
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      containers:
        - name: gradmesh
          args:
            - pserver
            - --cluster=$(CLUSTER)
            - --listen=[$(POD_IP)]:3000
            - --health=[$(POD_IP)]:8080
            - --threads=2
            - --max-memory=10GiB
          resources:
            requests: {cpu: 2, memory: 16Gi}
