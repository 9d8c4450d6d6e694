"""The actions of `scrapy bcache`. To add one, add a module here; nothing else lists them.

The module's name is the action's, less a final underscore, and the first line of its docstring is its help. It has:

- `add_arguments(parser)`, for what it takes besides POLICY, `--database-url` and `--data-url`;
- `run(options, args)`, which returns the exit code, and raises ConfigError for a mistake of the user's.

Every `scrapy bcache` imports all of them, so import an optional package inside `run`.
"""
