apiVersion: v1
kind: ConfigMap
metadata:
  name: checkout
  namespace: phasegate
  labels: {phasegate.dev/scripts: "true"}
data:
  checkout.py: |
    from phasegate import RewriteContext

    def rewrite(ctx: RewriteContext) -> None:
        if ctx.shared("features").get("new-checkout") and ctx.request.under("/checkout"):
            ctx.request.raw_path = "/v2" + ctx.request.raw_path
