apiVersion: v1
kind: Namespace
metadata:
  name: ssdrig
  labels:
    # The agent opens block devices.
    pod-security.kubernetes.io/enforce: privileged
