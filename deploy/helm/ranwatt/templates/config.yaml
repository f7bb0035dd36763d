apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ranwatt.labels" . | nindent 4 }}
data:
  cells.toml: {{ toJson .Values.config }}
