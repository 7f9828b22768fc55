# A patch for every Job in processes.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: every
spec:
  # An indexed Job can be resized, by setting completions and parallelism together.
  completionMode: Indexed
  # Restarts and deleted pods both count.
  backoffLimit: 20
  # A process that is drained exits with 0. Its pod must be replaced before that can count as a completion.
  podReplacementPolicy: TerminatingOrFailed
  template:
    metadata:
      labels: {app.kubernetes.io/name: gradmesh}
    spec:
      restartPolicy: OnFailure
      # On SIGTERM a server, or the worker that leads, waits for a checkpoint. Allow time for two.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gradmesh
          image: gradmesh
          envFrom:
            - configMapRef: {name: gradmesh-settings}
            - secretRef: {name: gradmesh-s3, optional: true} # AWS_ACCESS_KEY_ID and the like
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: GRADMESH_TOKEN_FILE, value: /run/secrets/gradmesh/token}
            - {name: GRADMESH_ETCD_PASSWORD_FILE, value: /run/secrets/gradmesh/etcd-password}
            - {name: GRADMESH_ETCD_CA, value: /run/secrets/gradmesh/etcd-ca.pem}
          ports:
            - {name: gradmesh, containerPort: 3000}
            - {name: health, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared, mountPath: /shared}
            - {name: job, mountPath: /etc/gradmesh, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/gradmesh, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: gradmesh-shared}
        - name: job
          configMap: {name: gradmesh-job}
        - name: secrets
          secret: {secretName: gradmesh, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
