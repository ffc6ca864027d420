apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ssdrig
resources: [namespace.yaml, coordinator.yaml, agent.yaml]
images:
  # No image is published. Build deploy/Dockerfile, and name yours with `newName`.
  - { name: ssdrig, newTag: latest }
