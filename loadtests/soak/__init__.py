"""`make soak`: the chart on a real control plane under churn and faults, judged from the API server's side."""
