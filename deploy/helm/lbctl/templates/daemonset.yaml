{{- include "lbctl.defaults" . }}
{{- $self := printf "%s/%s" .Release.Namespace (include "lbctl.fullname" .) }}
{{- $dbus := or .Values.firewalld (not .Values.restricted) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "lbctl.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ include "lbctl.name" . | quote }}
  minReadySeconds: 5
  {{- if eq (.Values.updateStrategy.type | default "") "OnDelete" }}
  updateStrategy: {type: OnDelete}
  {{- else }}
  updateStrategy: {{ .Values.updateStrategy | toJson }}
  {{- end }}
  template:
    metadata:
      labels: {{ include "lbctl.labels" (list . .Values.podLabels) }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "lbctl.serviceAccount" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- include "lbctl.placement" . | nindent 6 }}
      {{- if .Values.restricted }}
      initContainers:
        - name: prepare
          {{- include "lbctl.image" . | nindent 10 }}
          args: [prepare]
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources: {{ .Values.resources | toJson }}
          volumeMounts:
            - {name: modules, mountPath: /lib/modules, readOnly: true}
      {{- end }}
      containers:
        - name: lbctl
          {{- include "lbctl.image" . | nindent 10 }}
          args:
            - run
            - --configmap={{ $self }}
            - --daemonset={{ $self }}
            {{- if ne (int .Values.httpPort) 9412 }}
            - --http-address=:{{ .Values.httpPort }}
            {{- end }}
            {{- with .Values.announceSelector }}
            - {{ printf "--announce-selector=%s" . | quote }}
            {{- end }}
            {{- if .Values.restricted }}
            - --net-sysctls=/sysctl/net
            {{- end }}
            {{- if .Values.privateStatus }}
            - --private-status
            {{- end }}
            {{- if .Values.heartbeatSecret }}
            - --heartbeat-key-file=/etc/lbctl/heartbeat/key
            {{- end }}
            {{- if .Values.firewalld }}
            - --open-firewalld
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          securityContext:
            {{- if .Values.restricted }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              # docs/production.md says what each is for.
              add: [NET_ADMIN, NET_RAW, NET_BIND_SERVICE, SYS_NICE, IPC_LOCK, SETUID, SETGID, SYS_CHROOT, KILL]
            {{- else }}
            privileged: true
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.httpPort }} }
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources: {{ .Values.resources | toJson }}
          volumeMounts:
            - {name: run, mountPath: /run/lbctl}
            - {name: state, mountPath: /var/lib/lbctl}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            {{- if $dbus }}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
            {{- end }}
            {{- if .Values.restricted }}
            - {name: net-sysctls, mountPath: /sysctl/net}
            {{- end }}
            {{- if .Values.heartbeatSecret }}
            - {name: heartbeat, mountPath: /etc/lbctl/heartbeat, readOnly: true}
            {{- end }}
            {{- range $i, $name := .Values.secrets }}
            - {name: secret-{{ $i }}, mountPath: /etc/lbctl/secrets/{{ $name }}, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: run, hostPath: {path: /run/lbctl, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/lbctl, type: DirectoryOrCreate}}
        - {name: modules, hostPath: {path: /lib/modules}}
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
        {{- if $dbus }}
        - {name: dbus, hostPath: {path: /run/dbus, type: DirectoryOrCreate}}
        {{- end }}
        {{- if .Values.restricted }}
        - {name: net-sysctls, hostPath: {path: /proc/sys/net, type: Directory}}
        {{- end }}
        {{- with .Values.heartbeatSecret }}
        - {name: heartbeat, secret: {secretName: {{ quote . }}, items: [{key: key, path: key}]}}
        {{- end }}
        {{- range $i, $name := .Values.secrets }}
        - {name: secret-{{ $i }}, secret: {secretName: {{ quote $name }} }}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
