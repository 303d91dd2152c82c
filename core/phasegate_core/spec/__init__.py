"""The GatewayPolicy spec. The CRD and the field reference are generated from these types."""
