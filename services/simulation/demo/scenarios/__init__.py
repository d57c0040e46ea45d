"""One module for each `wakeline demo NAME`, with `_` for `-`.

The first line of its docstring is its title, and `async def play(stage: Stage)` stages it.
"""
