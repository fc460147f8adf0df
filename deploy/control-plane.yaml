# A static Pod that gives the control plane a VIP. It needs no API server.
# docs/control-plane.md has the steps.
apiVersion: v1
kind: Pod
metadata:
  name: lbctl-control-plane
  namespace: kube-system
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  containers:
    - name: lbctl
      image: lbctl:dev # see docs/install.md
      # Its own name, VRID, ports and marks keep it apart from the DaemonSet.
      args:
        - run
        - --config=/etc/lbctl/control-plane.yaml
        - --instance=cp
        - --vrid=40
        - --vrrp-groups=1
        - --heartbeat-port=9413
        - --http-address=:9413
        - --connmark=0xc00
        - --dsr-mark=0x6d0000
      securityContext:
        privileged: true
      livenessProbe:
        httpGet: {path: /healthz, port: 9413}
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        requests: {cpu: 50m, memory: 32Mi}
      volumeMounts:
        - {name: config, mountPath: /etc/lbctl, readOnly: true}
        - {name: run, mountPath: /run/lbctl-cp}
        - {name: state, mountPath: /var/lib/lbctl-cp}
        - {name: modules, mountPath: /lib/modules, readOnly: true}
        - {name: xtables-lock, mountPath: /run/xtables.lock}
        - {name: dbus, mountPath: /run/dbus, readOnly: true}
  volumes:
    - {name: config, hostPath: {path: /etc/lbctl, type: Directory}}
    - {name: run, hostPath: {path: /run/lbctl-cp, type: DirectoryOrCreate}}
    - {name: state, hostPath: {path: /var/lib/lbctl-cp, type: DirectoryOrCreate}}
    - {name: modules, hostPath: {path: /lib/modules}}
    - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
    - {name: dbus, hostPath: {path: /run/dbus, type: DirectoryOrCreate}}
