"""The options that several commands share. Like `commands/`, they load none of the product."""
