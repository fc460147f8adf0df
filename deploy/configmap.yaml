# Replace the addresses with free ones on your nodes' LAN, then validate with
# "lbctl check deploy/configmap.yaml".
apiVersion: v1
kind: ConfigMap
metadata:
  name: lbctl
  namespace: lbctl-system
data:
  192.0.2.10: default/web
