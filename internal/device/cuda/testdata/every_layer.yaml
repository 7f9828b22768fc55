data: {train: generated}
training: {batch: 300, lanes: 32, seed: 5}
tables:
  optimizer: {rule: adagrad, lr: 0.1, l2_per_occurrence: 0.01}
tensors:
  optimizer: {rule: adam, lr: 0.01}
model:
  layers:
    - {name: ids, type: embedding, columns: [user, item, bag], dim: 6, pool: mean, scale: 0.7}
    - {name: scaled, type: numeric, columns: [price], dim: 6}
    - {name: price, type: numeric, columns: [price]}
    - {name: image, type: vector, columns: [image], width: 5}
    - {name: words, type: embedding, columns: [bag], dim: 6, pool: none, rows: 40}
    - {name: seen, type: dense, inputs: [words], units: 6, activation: tanh}
    - {name: heard, type: dropout, inputs: [seen], rate: 0.2}
    - {name: text, type: pool, inputs: [heard], pool: mean}
    - {name: fields, type: concat, inputs: [ids, scaled, text]}
    - {name: pairs, type: fm, inputs: [fields]}
    - {name: cross1, type: cross, inputs: [fields, fields], share: cross}
    - {name: cross2, type: cross, inputs: [fields, cross1], share: cross}
    - {name: normal, type: layer_norm, inputs: [cross2]}
    - {name: gate, type: activation, inputs: [fields], activation: sigmoid}
    - {name: gated, type: multiply, inputs: [normal, gate]}
    - {name: residual, type: add, inputs: [gated, fields]}
    - {name: match, type: dot, inputs: [scaled, text]}
    - {name: history, type: embedding, columns: [history], dim: 6, pool: none}
    - {name: states, type: recurrent, inputs: [history]}
    - {name: peaks, type: gru, inputs: [states], units: 5, reverse: true, pool: max}
    - {name: latest, type: pool, inputs: [states], pool: last}
    - {name: salient, type: attention, inputs: [states]}
    - {name: relevant, type: attention, inputs: [history, text]}
    - {name: likeness, type: dot, inputs: [latest, salient]}
    - {name: lead, type: pair, inputs: [match, likeness]}
    - {name: all, type: concat, inputs: [residual, pairs, lead, price, image, peaks, relevant]}
    - {name: hidden, type: dense, inputs: [all], units: 20, activation: relu}
    - {name: scores, type: dense, inputs: [hidden], units: 3, bias: false}
    - {name: shifted, type: bias, inputs: [scores]}
