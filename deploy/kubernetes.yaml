# Three workers, which clients in the namespace reach as all:opchain. docs/deployment.md shows how
# to make the image and the Secret.
apiVersion: v1
kind: Service
metadata:
  name: opchain
spec:
  # Headless, so that the name resolves to each pod that is ready: not to one that is draining.
  clusterIP: None
  selector: { app.kubernetes.io/name: opchain }
  ports:
    - { name: grpc, port: 7470 }
    - { name: bulk, port: 7471 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: opchain
spec:
  serviceName: opchain
  replicas: 3
  # They start together. An update still replaces one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: opchain }
  template:
    metadata:
      labels: { app.kubernetes.io/name: opchain }
    spec:
      automountServiceAccountToken: false
      # A service's variables could pass for settings, as OPCHAIN_* are.
      enableServiceLinks: false
      # The drain's deadline, shutdown_grace, and some to spare.
      terminationGracePeriodSeconds: 330
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: opchain }
      containers:
        - name: worker
          image: opchain:0.1.0
          env:
            - { name: OPCHAIN_LISTEN, value: "0.0.0.0:7470,unix:/run/opchain/worker.sock" }
            - { name: OPCHAIN_CREDENTIALS, value: /etc/opchain/credentials }
            - { name: OPCHAIN_MUTUAL_TLS, value: "true" }
            - { name: OPCHAIN_LOG_FORMAT, value: json }
            - name: OPCHAIN_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: grpc, containerPort: 7470 }
            - { name: bulk, containerPort: 7471 }
          resources:
            # A worker sizes its threads and its memory limit from these.
            limits: { cpu: "4", memory: 8Gi }
          # Kubernetes' gRPC probe can't do TLS, so these use the Unix socket.
          startupProbe:
            exec: { command: [opchainctl, status] }
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          readinessProbe:
            exec: { command: [opchainctl, status, --check] }
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 1
          livenessProbe:
            exec: { command: [opchainctl, status] }
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 3
          lifecycle:
            preStop:
              exec: { command: [opchainctl, drain, --deadline, 5m] }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: credentials, mountPath: /etc/opchain/credentials, readOnly: true }
            - { name: run, mountPath: /run/opchain }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: credentials
          secret: { secretName: opchain-credentials, defaultMode: 288 } # 0440
        - { name: run, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: opchain
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: opchain }
