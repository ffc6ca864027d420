apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ssdrig-agent
spec:
  # Replacing an agent interrupts its runs, so drain its host and then delete its pod.
  updateStrategy: { type: OnDelete }
  selector:
    matchLabels: { app.kubernetes.io/name: ssdrig-agent }
  template:
    metadata:
      labels: { app.kubernetes.io/name: ssdrig-agent }
    spec:
      nodeSelector: { ssdrig/test-machine: "true" }
      automountServiceAccountToken: false
      enableServiceLinks: false
      # To see which of the node's processes have a drive open.
      hostPID: true
      containers:
        - name: agent
          image: ssdrig
          args: [agent, --name, $(NODE_NAME), --coordinator, "ssdrig-coordinator:7447"]
          env:
            - { name: SSDRIG_HOME, value: /var/lib/ssdrig }
            - { name: SSDRIG_LOG_FORMAT, value: json }
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: SSDRIG_TOKEN
              valueFrom:
                secretKeyRef: { name: ssdrig-join, key: token }
          # It has no CPU limit, which would show in every latency.
          resources:
            requests: { cpu: "1", memory: 512Mi }
          securityContext: { privileged: true, runAsUser: 0, runAsGroup: 0 }
          volumeMounts:
            - { name: state, mountPath: /var/lib/ssdrig }
            - { name: devices, mountPath: /dev }
      volumes:
        - name: state
          hostPath: { path: /var/lib/ssdrig-agent, type: DirectoryOrCreate }
        - name: devices
          hostPath: { path: /dev }
