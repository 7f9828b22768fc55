# One training job. docs/cluster.md says what to create first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

images:
  - name: gradmesh
    newName: gradmesh # where you have pushed it

configMapGenerator:
  - name: gradmesh-settings
    literals:
      # Give each job a name and a folder of its own.
      - CLUSTER=etcd://etcd:2379/adult
      - OUT=/shared/models/adult
      - GRADMESH_ETCD_USER=gradmesh
  - name: gradmesh-job
    files: [job.yaml]

resources: [volume.yaml, processes.yaml]

patches:
  - path: pod.yaml
    target: {kind: Job}
