# For the data, the model and the checkpoints. Every pod mounts it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gradmesh-shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
