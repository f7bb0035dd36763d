{{- if eq (empty .Values.tlsSecret) (not .Values.insecure) }}
{{- fail "set either tlsSecret, to a Secret with ca.crt, tls.crt and tls.key, or insecure=true" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not .Values.database.secret) }}
{{- fail "replicas share their cells through PostgreSQL: set database.secret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ranwatt.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "ranwatt.selector" . | nindent 6 }}
  strategy:
    {{- if .Values.database.secret }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate  # One xApp serves from a SQLite store at a time.
    {{- end }}
  template:
    metadata:
      labels: {{- include "ranwatt.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum .Values.config | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "ranwatt.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch  # Otherwise each start would make the store readable by the group.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: xapp
          {{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          command: [ranwatt-xapp, serve]
          args:
            - --listen=0.0.0.0:50051
            - --metrics=0.0.0.0:9464
            - --expose-metrics
            - --config=/etc/ranwatt/config/cells.toml
            {{- if .Values.tlsSecret }}
            - --tls=/etc/ranwatt/tls
            {{- else }}
            - --insecure
            {{- end }}
            {{- if not .Values.database.secret }}
            - --state=/var/lib/ranwatt
            {{- end }}
            {{- range .Values.options }}
            - {{ quote . }}
            {{- end }}
          {{- if .Values.database.secret }}
          env:
            - name: RANWATT_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.database.secret }}, key: {{ quote .Values.database.key }}}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # Over HTTP, because the kubelet's gRPC probe has no client certificate.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/ranwatt/config, readOnly: true}
            - {name: state, mountPath: /var/lib/ranwatt}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/ranwatt/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}}
        - name: state
          {{- if .Values.database.secret }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ .Release.Name }}}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 288}  # 0440
        {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ranwatt.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "ranwatt.selector" . | nindent 6 }}
{{- end }}
