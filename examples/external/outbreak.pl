# A simulator in another language: CSV in on standard input, CSV out on standard output.
use strict;
use warnings;

chomp(my $header = <STDIN>);
my @names = split /,/, $header;
print "infected\n";
while (my $line = <STDIN>) {
    chomp $line;
    my %run;
    @run{@names} = split /,/, $line;
    srand($run{seed});    # all of a run's random numbers must come from its seed
    my $chance = 1 - exp(-$run{rate} * $run{time});
    print scalar(grep { rand() < $chance } 1 .. 50), "\n";
}
