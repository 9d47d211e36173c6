from hypothesis import HealthCheck, settings

settings.register_profile(
    "l21", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("l21")
