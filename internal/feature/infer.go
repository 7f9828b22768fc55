package feature

import (
	"math"
	"regexp"
	"strings"
)

// profile counts the cells of a column by class.
type profile [classes]int64

func (c *sampledColumn) profile(bad []bool) (p profile) {
	for row := range bad {
		if !bad[row] {
			p[c.classes[row]]++
		}
	}
	return p
}

func (p *profile) numbers() int64 { return p[whole] + p[negative] + p[fraction] + p[code] + p[odd] }

// areStrays is true of so few words among numbers that they must be slips.
func areStrays(words, numbers int64) bool { return words <= max(1, numbers/100) && words < numbers }

// inferKind tells categories from amounts, lists and text. share is the part of the data that the sample is.
func (c *sampledColumn) inferKind(name string, bad []bool, targets []float64, share float64) Kind {
	p := c.profile(bad)
	if kind := c.inferOrdered(bad, p[word]+p.numbers()); kind != "" {
		return kind
	}
	if !areStrays(p[word], p.numbers()) {
		return Categorical
	}
	if p[fraction]+p[odd] > 0 {
		return Numeric
	}
	last := lastWord(name)
	if areCodes := 100*p[code] > p.numbers(); areCodes || idWords[last] || idName.MatchString(name) {
		return Categorical
	}
	levels := c.levels(bad, targets)
	switch {
	case timeWords[last]:
		return Numeric
	case max(-levels[0].x, levels[len(levels)-1].x) > 1<<53: // no amount is counted so exactly
		return Categorical
	case areIDs(levels, share):
		return Categorical
	}
	return Numeric
}

func wordSet(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

var (
	idWords   = wordSet(`id idx uid uuid guid key code zip zipcode postcode sku isbn ip hash`)
	idName    = regexp.MustCompile(`(?i)^id[_ -]|^(user|item|movie|book|song|product|customer|store|shop|ad|app|site)(id)?$`)
	timeWords = wordSet(`time timestamp ts date datetime at`)
	// A word of snake_case, camelCase or UPPER CASE, before any digits at the end.
	finalWord = regexp.MustCompile(`([A-Z]?[a-z]+|[A-Z]+)[^A-Za-z]*$`)
)

func lastWord(name string) string {
	if m := finalWord.FindStringSubmatch(name); m != nil {
		return strings.ToLower(m[1])
	}
	return ""
}

// areIDs judges a column of integers whose name says nothing. Frequent values
// have their own ids either way, so the question is whether a rare value is
// better known by itself or by its neighbours.
func areIDs(levels []level, share float64) bool {
	const (
		fewLevels  = 256 // nearly all of them will be frequent
		minRepeats = 2.2 // rows for each value, below which its own id learns little
		clearly    = 4   // standard errors
	)
	rows := countRows(levels)
	if len(levels) <= fewLevels || float64(rows)/share < minRepeats*distinctInAll(levels, share) {
		return false
	}
	order, identity := labelEffects(levels)
	switch {
	case identity.score > clearly && 2*identity.size > order.size:
		return true
	case order.score > clearly:
		return false
	}
	// The label may still depend on pairs of ids, so the counts of the values decide.
	return levels[0].x >= -1 && (isJagged(levels) || isEven(levels, rows))
}

// isJagged is true if neighbouring values often differ in count by more than
// three standard errors. Amounts vary smoothly; ids are each as popular as they are.
func isJagged(levels []level) bool {
	jumps := 0
	for i, l := range levels[1:] {
		if a, b := levels[i].count, l.count; (a-b)*(a-b) > 9*(a+b) {
			jumps++
		}
	}
	return 16*jumps > len(levels)
}

// isEven is true if each quarter of the rows covers a like part of the range.
// Counts crowd at their low end, and measurements in the middle.
func isEven(levels []level, rows int) bool {
	var ends [5]float64
	for i := range ends {
		ends[i] = valueAt(levels, i*(rows-1)/4)
	}
	for i := range 4 {
		if 6*(ends[i+1]-ends[i]) < ends[4]-ends[0] {
			return false
		}
	}
	return true
}

// distinctInAll estimates the number of distinct values in data of which the
// sample is a share, from those seen once and twice (Chao and Lin's estimator).
func distinctInAll(levels []level, share float64) float64 {
	var once, twice float64
	for _, l := range levels {
		switch l.count {
		case 1:
			once++
		case 2:
			twice++
		}
	}
	if share >= 1 || once == 0 {
		return float64(len(levels))
	}
	return float64(len(levels)) + once*once/(float64(2*twice)+once*share/(1-share))
}

// effect is a variance of the targets, and its distance from zero in standard errors.
type effect struct{ size, score float64 }

// effectSum averages unbiased estimates of an effect.
type effectSum struct{ sum, squares, weight float64 }

func (e *effectSum) add(estimate, weight float64) {
	term := float64(estimate * weight)
	e.sum += term
	e.squares += float64(term * term)
	e.weight += weight
}

// labelEffects measures how much the targets vary between ranges of values, and
// between the values of one range.
func labelEffects(levels []level) (order, identity effect) {
	var within effectSum
	var between, noise float64
	for i := range maxBuckets {
		bucket := levels[i*len(levels)/maxBuckets : (i+1)*len(levels)/maxBuckets]
		var means effectSum
		for _, l := range bucket {
			means.add(l.sum/float64(l.count), 1)
		}
		n, mean := means.weight, means.sum/means.weight
		between += float64(mean * mean)
		noise += (means.squares/n - float64(mean*mean)) / (n - 1)
		for _, l := range bucket {
			if k := float64(l.count); k > 1 {
				// The mean product of two different rows' residuals.
				sum := l.sum - float64(k*mean)
				squares := l.squares - float64(2*mean*l.sum) + float64(k*mean*mean)
				within.add((float64(sum*sum)-squares)/(k*(k-1)), min(k-1, frequentCount))
			}
		}
	}
	const tiny = 1e-12
	// Without an effect, between/noise is a chi-square over its degrees of freedom.
	order = effect{(between - noise) / maxBuckets, (between - noise) / (noise + tiny) * math.Sqrt(maxBuckets/2)}
	identity = effect{within.sum / (within.weight + tiny), within.sum / math.Sqrt(within.squares+tiny)}
	return order, identity
}
