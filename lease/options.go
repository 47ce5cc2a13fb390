package lease

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/big"
	"runtime"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/shale/shale/ttl"
)

// A Pool is a class of queries with slots of its own. A query goes to the pool with the highest
// MinCost that is not above its cost, or else to the lowest. Pools do not borrow from each other.
type Pool struct {
	Name    string
	MinCost float64
	// Slots is how many queries run at once.
	Slots int
	// Weight is the size of a slot's memory against those of other pools. The default is 1.
	Weight float64
}

// Options configure a [Queue]. The zero value is a local queue with a slot for each CPU.
type Options struct {
	// Memory is the bytes that each node has for queries. A slot's share of it is
	// Memory × (1 − Reserve) × Weight / Σ(Slots × Weight), rounded down.
	Memory int64
	// Reserve is the part of Memory that is never handed out: at least 0, and below 1.
	Reserve float64
	// MinOperatorMemory is what [Queue.MinOperatorMemory] tells a planner. It admits nobody.
	MinOperatorMemory int64
	// Pools divide the queries by cost. The default is one pool, "default", with a slot for each CPU.
	Pools []Pool
	// Timeout is the longest wait. The default is 5 minutes.
	Timeout time.Duration
	// MaxWaiters is how many of this Queue's queries may wait in each pool; 0 is no limit.
	MaxWaiters int
	// Disabled admits everyone at once, and leaves Backend untouched.
	Disabled bool

	// Backend shares the slots among all queues of the same Name on it. The Queue does not close it.
	Backend ttl.Backend
	// Name tells the shared queues on one Backend apart. The default is "default".
	Name string
	// TTL is how long the slots of a shared queue outlive its process. The default is 10 seconds.
	TTL time.Duration
	// Logger hears of the Backend's failures. The default is [slog.Default].
	Logger *slog.Logger
}

// minTTL keeps renewals from spinning.
const minTTL = 10 * time.Millisecond

// resolve refuses options that make no sense, and fills in the defaults.
func (o Options) resolve() (Options, error) {
	switch {
	case o.Memory < 0:
		return o, fmt.Errorf("option Memory: %d is negative", o.Memory)
	case !(o.Reserve >= 0 && o.Reserve < 1):
		return o, fmt.Errorf("option Reserve: %v is not at least 0 and below 1", o.Reserve)
	case o.MinOperatorMemory < 0:
		return o, fmt.Errorf("option MinOperatorMemory: %d is negative", o.MinOperatorMemory)
	case o.Timeout < 0:
		return o, fmt.Errorf("option Timeout: %v is negative", o.Timeout)
	case o.MaxWaiters < 0:
		return o, fmt.Errorf("option MaxWaiters: %d is negative", o.MaxWaiters)
	case o.Backend == nil && o.Name != "":
		return o, errors.New("option Name: only a queue with a Backend has one")
	case o.Backend == nil && o.TTL != 0:
		return o, errors.New("option TTL: only a queue with a Backend has one")
	case o.TTL != 0 && (o.TTL < minTTL || o.TTL > ttl.MaxTTL):
		return o, fmt.Errorf("option TTL: %v is not between %v and 34 years", o.TTL, minTTL)
	}
	if len(o.Pools) == 0 {
		o.Pools = []Pool{{Name: "default", Slots: runtime.GOMAXPROCS(0)}}
	}
	var err error
	if o.Pools, err = resolvePools(o.Pools); err != nil {
		return o, fmt.Errorf("option Pools: %w", err)
	}
	o.Timeout = cmp.Or(o.Timeout, 5*time.Minute)
	o.Name = cmp.Or(o.Name, "default")
	o.TTL = cmp.Or(o.TTL, 10*time.Second)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return o, nil
}

// resolvePools returns a checked copy of pools, with their defaults, by ascending MinCost.
func resolvePools(pools []Pool) ([]Pool, error) {
	if len(pools) == 0 {
		return nil, errors.New("there is no pool")
	}
	pools = slices.SortedStableFunc(slices.Values(pools), func(a, b Pool) int { return cmp.Compare(a.MinCost, b.MinCost) })
	named := make(map[string]bool, len(pools))
	for i, p := range pools {
		switch {
		case !utf8.ValidString(p.Name):
			return nil, fmt.Errorf("pool %q: Name is not UTF-8", p.Name)
		case named[p.Name]:
			return nil, fmt.Errorf("two pools have the Name %q", p.Name)
		case p.Slots < 1:
			return nil, fmt.Errorf("pool %q: Slots is %d, so nobody could run", p.Name, p.Slots)
		case !(p.MinCost >= 0):
			return nil, fmt.Errorf("pool %q: MinCost %v is not 0 or more", p.Name, p.MinCost)
		case !(p.Weight >= 0) || math.IsInf(p.Weight, 1):
			return nil, fmt.Errorf("pool %q: Weight %v is not finite and positive", p.Name, p.Weight)
		case i > 0 && p.MinCost == pools[i-1].MinCost:
			return nil, fmt.Errorf("pools %q and %q have the same MinCost, %v", pools[i-1].Name, p.Name, p.MinCost)
		}
		named[p.Name] = true
		pools[i].Weight = cmp.Or(p.Weight, 1)
	}
	return pools, nil
}

// divide returns the memory that may be handed out, and a slot's share of it in each pool.
// It computes exactly: with floats, all slots together can come to more than there is.
func (o Options) divide() (budget int64, shares []int64) {
	available := new(big.Rat).Sub(big.NewRat(1, 1), decimal(o.Reserve))
	available.Mul(available, big.NewRat(o.Memory, 1))
	units := new(big.Rat)
	for _, p := range o.Pools {
		units.Add(units, new(big.Rat).Mul(big.NewRat(int64(p.Slots), 1), decimal(p.Weight)))
	}
	unit := new(big.Rat).Quo(available, units)
	for _, p := range o.Pools {
		shares = append(shares, floor(new(big.Rat).Mul(unit, decimal(p.Weight))))
	}
	return floor(available), shares
}

// decimal returns the finite x as it was written: 0.2 is a fifth, and not the float just above that.
func decimal(x float64) *big.Rat {
	r, _ := new(big.Rat).SetString(strconv.FormatFloat(x, 'g', -1, 64))
	return r
}

func floor(r *big.Rat) int64 { return new(big.Int).Quo(r.Num(), r.Denom()).Int64() }
