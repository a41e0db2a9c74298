# test_scenarios.py runs it, beside the drivers in Python and Lua.
executable('driver', 'driver.c', dependencies: libckpt_dep)
