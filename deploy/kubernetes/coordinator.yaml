# Runs the lab's coordinator, with a persistent volume for its home and a service for its ports.
apiVersion: v1
kind: Service
metadata:
  name: ssdrig-coordinator
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: ssdrig-coordinator }
  ports:
    - { name: grpc, port: 7447 }
    - { name: https, port: 7448 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ssdrig-coordinator
spec:
  serviceName: ssdrig-coordinator
  # A lab has exactly one coordinator. The agents carry on with their runs while it restarts.
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: ssdrig-coordinator }
  template:
    metadata:
      labels: { app.kubernetes.io/name: ssdrig-coordinator }
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set SSDRIG_COORDINATOR_* variables for the service, which look
      # like ssdrig's own settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7447
        runAsGroup: 7447
        fsGroup: 7447
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: coordinator
          image: ssdrig
          args: [coordinator, --listen, "0.0.0.0:7447", --http, "0.0.0.0:7448"]
          env:
            - { name: SSDRIG_HOME, value: /var/lib/ssdrig/home }
            - { name: SSDRIG_LOG_FORMAT, value: json }
          ports:
            - { name: grpc, containerPort: 7447 }
            - { name: https, containerPort: 7448 }
          # The probes run a command, because Kubernetes's gRPC probe cannot use TLS. `ssdrig agents`
          # succeeds only if the coordinator's thread that runs the queue is answering.
          startupProbe:
            exec: { command: [ssdrig, agents] }
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          readinessProbe:
            exec: { command: [ssdrig, agents] }
            timeoutSeconds: 10
          livenessProbe:
            exec: { command: [ssdrig, agents] }
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 5
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/ssdrig }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
