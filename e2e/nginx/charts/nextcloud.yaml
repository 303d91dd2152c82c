# Large uploads, CORS for the apps, and a server snippet for discovery and hidden folders.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: cloud
  namespace: nextcloud
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 4G
    nginx.ingress.kubernetes.io/enable-cors: "true"
    nginx.ingress.kubernetes.io/cors-allow-headers: X-Forwarded-For
    nginx.ingress.kubernetes.io/affinity: cookie
    nginx.ingress.kubernetes.io/server-snippet: |-
      server_tokens off;
      proxy_hide_header X-Powered-By;
      rewrite ^/.well-known/webfinger /index.php/.well-known/webfinger last;
      location = /.well-known/caldav {
        return 301 $scheme://$host/remote.php/dav;
      }
      location ~ ^/(?:config|data|lib)/ {
        deny all;
      }
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [cloud.example.com], secretName: cloud-tls}
  rules:
    - host: cloud.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: nextcloud, port: {name: http}}}
