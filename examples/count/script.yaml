apiVersion: v1
kind: ConfigMap
metadata:
  name: stats
  namespace: phasegate
  labels: {phasegate.dev/scripts: "true"}
data:
  stats.py: |
    from phasegate import ContentContext, LogContext, Reply

    def log(ctx: LogContext) -> None:
        stats = ctx.shared("stats")
        stats.incr(f"{ctx.response.status // 100}xx")
        stats.incr("bytes", ctx.response.bytes_sent)

    def content(ctx: ContentContext) -> Reply:
        return ctx.respond(json=ctx.shared("stats").items())
