apiVersion: v1
kind: ConfigMap
metadata:
  name: prices
  namespace: phasegate
  labels: {phasegate.dev/scripts: "true"}
data:
  prices.py: |
    from phasegate import ContentContext, HttpError, Reply

    async def content(ctx: ContentContext) -> Reply:
        try:
            reply = await ctx.backend.fetch()
            if reply.status != 200:
                return ctx.respond(reply.status, reply.body, reply.headers)
            products = await reply.json()
        except HttpError as error:
            ctx.logger.warning("no products: %s", error)
            return ctx.respond(502, json={"error": "the catalog is unavailable"})
        currency = ctx.params["currency"]
        prices = {each["name"]: f"{each['cents'] / 100:.2f} {currency}" for each in products}
        return ctx.respond(json=prices)
