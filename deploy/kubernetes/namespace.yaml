apiVersion: v1
kind: Namespace
metadata:
  name: ssdrig
  labels:
    # The agent's pod must be privileged, because it opens the node's block devices.
    pod-security.kubernetes.io/enforce: privileged
