data:
  train: /shared/data/train.csv.gz
features:
  label: income
training:
  lanes: 8 # the most workers that can take part
