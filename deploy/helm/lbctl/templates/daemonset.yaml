apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lbctl
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lbctl
  minReadySeconds: 5
  # One node at a time, and only once the last is ready to take VIPs back.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lbctl
    spec:
      serviceAccountName: lbctl
      hostNetwork: true
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ .Values.nodeSelector | toJson }}
      tolerations: {{ .Values.tolerations | toJson }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: lbctl
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --configmap={{ .Release.Namespace }}/lbctl
            - --daemonset={{ .Release.Namespace }}/lbctl
            {{- if ne (int .Values.httpPort) 9412 }}
            - --http-address=:{{ .Values.httpPort }}
            {{- end }}
            {{- with .Values.announceSelector }}
            - {{ printf "--announce-selector=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          securityContext:
            privileged: true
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
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
            {{- range $i, $name := .Values.secrets }}
            - {name: secret-{{ $i }}, mountPath: /etc/lbctl/secrets/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: run, hostPath: {path: /run/lbctl, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/lbctl, type: DirectoryOrCreate}}
        - {name: modules, hostPath: {path: /lib/modules}}
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
        - {name: dbus, hostPath: {path: /run/dbus, type: DirectoryOrCreate}}
        {{- range $i, $name := .Values.secrets }}
        - {name: secret-{{ $i }}, secret: {secretName: {{ quote $name }} }}
        {{- end }}
