"""Monthly anomalies on a grid with gaps: each cell's trend and longest warm spell, and the global mean."""

import numpy as np

EXPECT = "parallel"


def kernel(temperature, latitude):
    months, rows, columns = temperature.shape
    normal = temperature.reshape(months // 12, 12, rows, columns).mean(axis=0)
    anomaly = np.empty_like(temperature)
    for month in range(months):
        anomaly[month] = temperature[month] - normal[month % 12]

    time = np.arange(months) - (months - 1) / 2
    trend = (anomaly * time[:, None, None]).sum(axis=0) / (time**2).sum()
    spell = np.zeros((rows, columns), dtype=np.int16)
    for i in range(rows):
        for j in range(columns):
            series = anomaly[:, i, j]
            if np.isnan(series).any():
                spell[i, j] = -1
                continue
            limit, run = 0.5 * series.std(), 0
            for value in series:
                run = run + 1 if value > limit else 0
                spell[i, j] = max(spell[i, j], run)

    weights = np.cos(np.radians(latitude))[:, np.newaxis] * (spell >= 0)
    mean = np.array([0.0]) + sum(
        trend[i, j] * weights[i, j] for i in range(rows) for j in range(columns) if spell[i, j] >= 0
    )
    return trend, spell, mean / weights.sum()


def calls(rng):
    month = np.arange(48)[:, None, None]
    temperature = 10 * np.sin(month * np.pi / 6) + 0.02 * month + rng.normal(0, 1, (48, 9, 14))
    temperature[5, 2, 3] = temperature[30, 8, 0] = np.nan
    yield temperature, np.linspace(-80, 80, 9)
