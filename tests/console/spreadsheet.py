"""A workbook as a person would keep it."""

import numpy as np
import openpyxl

COLUMNS = ["Customer ID", "Months with us", "Monthly fee", "Plan", "Support calls", "Signed up", "Left?"]


def messy_workbook(path, count=900, slip=None):
    """It has a title, an id, currency signs, gaps, two spellings of a level, totals and a note. `slip` is a typo."""
    random = np.random.default_rng(4)
    months, fees, calls = random.integers(1, 72, count), random.uniform(15, 95, count), random.poisson(1.5, count)
    plans = random.choice(["Basic", "Plus", "Family"], count, p=[0.5, 0.3, 0.2])
    odds = np.exp(-0.06 * months + 0.025 * fees + 0.5 * calls + 0.7 * (plans == "Basic") - 0.9)
    left = random.random(count) < odds / (1 + odds)
    sheet = (book := openpyxl.Workbook()).active
    for row in (["Customers, third quarter"], [], COLUMNS):
        sheet.append(row)
    for at in range(count):
        fee = "n/a" if at % 60 == 7 else f"${fees[at]:.2f}"
        plan = str(plans[at]).lower() if at % 45 == 3 else str(plans[at])
        day = f"2023-{at % 12 + 1:02}-{at % 28 + 1:02}"
        tenure = slip if slip and at == 10 else int(months[at])
        sheet.append([f"C-{1000 + at}", tenure, fee, plan, int(calls[at]), day, "yes" if left[at] else "no"])
    for row in (["Total", int(months.sum()), None, None, int(calls.sum())], [], ["Source: billing"]):
        sheet.append(row)
    book.save(path)
    return path
