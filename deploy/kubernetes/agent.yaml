# Runs an ssdrig agent on each node that has the label ssdrig/test-machine=true.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ssdrig-agent
spec:
  # Replacing an agent interrupts its runs, so Kubernetes does not update the pods by itself. To
  # update an agent, run `ssdrig drain` on its host, wait for its runs to end, and delete its pod.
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
      # The agent must see the node's processes, to check that none of them has a drive open.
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
          # The agent has no CPU limit, because throttling would add to the latencies it measures.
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
