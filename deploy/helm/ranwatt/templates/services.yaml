apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ranwatt.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "ranwatt.selector" . | nindent 4 }}
  ports:
    # A proxy or mesh must pass this port on as plain TCP: the xApp itself must see each node's certificate.
    - {name: tcp-grpc, port: {{ .Values.service.port }}, targetPort: grpc}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-metrics
  labels: {{- include "ranwatt.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "ranwatt.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
